# Every key of format 1. Later releases must load this file unchanged.
covenant: 1
id: everything
version: 1.0.0-rc.1+build
name: Everything
owner: team@example.com
escalation: oncall@example.com
description: Uses each key once.
models:
  main:
    description: The only model.
    strict: true
    event_time: at
    fields:
      id: {type: uuid, required: true, unique: true, description: The key., steward: team@example.com}
      state: {type: string, allowed: [a, b], closed: true, semantics: A stage., deprecated: Use at.}
      mail: {type: string, format: email, pattern: '@', min_length: 3, max_length: 99, sensitive: true}
      count: {type: integer, whole_floats: true, min: 0, max: 10, multiple_of: 2, nullable: true}
      ratio: {type: float, exclusive_min: 0, exclusive_max: 1, on_violation: warn, deprecated: true}
      price: {type: decimal, precision: 9, scale: 2, unit: EUR}
      flag: {type: boolean}
      at: {type: timestamp, min: 2020-01-01T00:00:00Z}
      day: {type: date}
      clock: {type: time}
      inner: {type: object, strict: false, fields: {x: {type: any}}}
      list: {type: array, items: {type: string}, min_items: 1, max_items: 3, unique_items: true}
      labels: {type: map, values: {type: any, one_of: [{type: string}, {type: float}]}}
    unique_together: [[state, inner.x]]
    checks: [{name: positive, expr: this.count > 0, description: Counts are positive.}]
    quality:
      - {field: mail, min_completeness: 0.9}
      - {field: state, value: a, min_share: 0.1, max_share: 0.9}
      - {max_violation_rate: 0.01, min_rows: 1, max_rows: 1000}
    sla: {freshness: 1h, late_data_window: PT6H, max_silence: 15m}
consumers:
  - {id: reader, owner: r@example.com, description: Reads., tier: 1, model: main, fields: [state],
     branching_on: [state], verified: 1.0.0}
policy:
  on_violation: block
  max_violations: 5
  sample_violations: 3
  unique_window: {duration: 7d, max_keys: 1000}
  quality_window: 10m
