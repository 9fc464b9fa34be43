consumer: 1
id: finance_rollup
owner: finance@example.com
description: Books each day's revenue, with one ledger for each currency.
tier: 1
consumes:
  - contract: orders
    fields: [order_id, amount_cents, currency]
    branching_on: [currency]
    verified: 1.2.0
