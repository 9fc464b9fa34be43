"""Makes an older version hide what a newer one calls sensitive."""

from dataclasses import replace

from covenant_stream.contract.model import HEADERS, KEY, Contract, Field, Model, join_path


def concealing(older: Contract, main: Contract) -> Contract:
    """`older` with the same verdicts, but with messages that quote no value which `main` would hide."""
    secrets = [label for model in main.models.values() for label in model.sensitive]

    def marked(field: Field, label: str) -> Field:
        # A field with no parts of its own is quoted whole, with any secret inside it.
        inside = () if field.fields or field.items or field.one_of else (f"{label}.", f"{label}[")
        return replace(
            field,
            sensitive=field.sensitive or any(each == label or each.startswith(inside) for each in secrets),
            fields={name: marked(child, join_path(label, name)) for name, child in field.fields.items()},
            items=field.items and marked(field.items, f"{label}[]"),
            values=field.values and marked(field.values, join_path(label, "*")),
            one_of=tuple(marked(variant, label) for variant in field.one_of),
        )

    def marked_model(model: Model) -> Model:
        return replace(
            model,
            fields=marked(model.root, "").fields,
            key=model.key and marked(model.key, KEY),
            header_fields=tuple(
                (name, marked(field, join_path(HEADERS, name))) for name, field in model.header_fields
            ),
        )

    if not secrets:
        return older
    return replace(older, models={name: marked_model(model) for name, model in older.models.items()})
