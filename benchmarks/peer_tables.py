"""The peers of `covenant check`: each reads orders with polars and prints the rows that break a rule.

Usage: peer_tables.py pandera|dataframely FILE unique|plain ID_PATTERN EMAIL_PATTERN CURRENCY...
"""

import sys

import polars as pl

TIMESTAMP = pl.Datetime("us", "UTC")


def read(path):
    if path.endswith(".parquet"):
        return pl.read_parquet(path)
    return pl.read_csv(path, schema_overrides={"amount_cents": pl.Int64, "created_at": TIMESTAMP})


def with_pandera(frame, unique, id_pattern, email_pattern, currencies):
    import pandera.polars as pa

    columns = {
        "order_id": pa.Column(str, pa.Check.str_matches(id_pattern), unique=unique),
        "amount_cents": pa.Column(int, pa.Check.ge(0)),
        "currency": pa.Column(str, pa.Check.isin(currencies)),
        "customer_email": pa.Column(str, pa.Check.str_matches(email_pattern), nullable=True),
        "created_at": pa.Column(TIMESTAMP),
    }
    try:
        pa.DataFrameSchema(columns, strict=True).validate(frame, lazy=True)
    except pa.errors.SchemaErrors as errors:
        return sorted(set(errors.failure_cases["index"]))
    return []


def with_dataframely(frame, unique, id_pattern, email_pattern, currencies):
    import dataframely as dy

    class Orders(dy.Schema):
        order_id = dy.String(regex=id_pattern, primary_key=unique)
        amount_cents = dy.Int64(min=0)
        currency = dy.String(check=lambda column: column.is_in(currencies))
        customer_email = dy.String(regex=email_pattern, nullable=True)
        created_at = dy.Datetime(time_zone="UTC")

    if Orders.is_valid(frame):
        return []
    failed = Orders.filter(frame).failure.invalid()
    return sorted(frame.with_row_index().join(failed, on="order_id", how="semi")["index"])


if __name__ == "__main__":
    peer, path, mode, id_pattern, email_pattern, *currencies = sys.argv[1:]
    validate = {"pandera": with_pandera, "dataframely": with_dataframely}[peer]
    print(validate(read(path), mode == "unique", id_pattern, email_pattern, currencies))
