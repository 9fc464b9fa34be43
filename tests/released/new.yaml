covenant: 1
id: pinned
version: 1.0.1
owner: team@example.com
consumers:
  - {id: billing, tier: 1, fields: [id, name]}
models:
  pinned:
    event_time: at
    unique_together: [[name, id]]
    checks: [{name: positive, expr: "!has(this.id) || this.id > 0"}]
    quality: [{field: name, min_completeness: 0.5}]
    sla: {max_silence: 1h}
    fields:
      id: {type: integer, required: true, unique: true, min: 0, max: 999, multiple_of: 1}
      name: {type: string, unique: true, min_length: 1, max_length: 9, pattern: '^\pL+$', allowed: [b]}
      price: {type: decimal, unique: true, exclusive_min: 0, exclusive_max: 99, precision: 4, scale: 2}
      ratio: {type: float, unique: true}
      ok: {type: boolean, unique: true}
      at: {type: timestamp, unique: true}
      day: {type: date, unique: true}
      clock: {type: time, unique: true}
      ref: {type: uuid, unique: true}
      tags: {type: array, unique: true, items: {type: string}, min_items: 1, max_items: 3, unique_items: true}
      labels: {type: map, unique: true, values: {type: string, pattern: '^a'}}
      inner: {type: object, fields: {n: {type: integer, unique: true, whole_floats: true}}}
      free: {type: any, unique: true}
      either: {type: any, unique: true, one_of: [{type: decimal}, {type: boolean}]}
      email: {type: string, format: email, sensitive: true}
      as_uri: {type: string, format: uri}
      as_ipv4: {type: string, format: ipv4}
      as_ipv6: {type: string, format: ipv6}
      as_hostname: {type: string, format: hostname}
      as_duration: {type: string, format: duration}
      as_rfc3339_timestamp: {type: string, format: rfc3339_timestamp}
      as_rfc3339_time: {type: string, format: rfc3339_time}
      as_rfc3986_uri: {type: string, format: rfc3986_uri}
      as_rfc3986_uri_reference: {type: string, format: rfc3986_uri_reference}
      as_rfc5321_email: {type: string, format: rfc5321_email}
