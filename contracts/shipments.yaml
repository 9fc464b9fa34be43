covenant: 1
id: shipments
version: 2.1.0
owner: logistics@example.com
escalation: logistics-oncall@example.com
description: A tour of the language, with nested fields, checks and promises about the whole stream.

models:
  shipments:
    strict: true
    event_time: created_at
    fields:
      shipment_id: {type: uuid, required: true, unique: true}
      state:
        type: string
        required: true
        allowed: [created, packed, shipped]
        closed: true
        semantics: Where the parcel is now. Nothing follows shipped.
        steward: logistics@example.com
      price: {type: decimal, precision: 12, scale: 2, exclusive_min: 0, unit: EUR}
      customer:
        type: object
        fields:
          email: {type: string, format: email, sensitive: true}
      lines:
        type: array
        min_items: 1
        items:
          type: object
          fields:
            sku: {type: string, required: true}
            qty: {type: integer, min: 1}
      labels: {type: map, values: {type: string}}
      note: {type: string, max_length: 200, on_violation: warn}
      created_at: {type: timestamp, required: true}
      shipped_at: {type: timestamp}
    unique_together: [[customer.email, created_at]]
    checks:
      - name: shipped_after_created
        expr: '!has(this.shipped_at) || this.shipped_at >= this.created_at'
    quality:
      - {field: customer.email, min_completeness: 0.95}
      - {max_violation_rate: 0.01}
    sla: {freshness: 1h, late_data_window: 6h, max_silence: 15m}

consumers:
  - {id: returns_desk, owner: support@example.com, tier: 1, fields: [state, price], branching_on: [state]}
