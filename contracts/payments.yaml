# yaml-language-server: $schema=../schema/covenant-1.schema.json
covenant: 1
id: payments
version: 2.0.0
owner: payments-team@example.com
description: Three event types on one topic, keyed by the payment that they are about.
select: {field: type}
models:
  created:
    when: [payment.created]
    key: {type: string, required: true, same_as: payment_id}
    tombstones: block
    fields:
      event_id: {type: uuid, required: true, unique: shared}
      payment_id: {type: string, required: true, unique: true, pattern: '^pay_[a-z0-9]{8}$'}
      amount_cents: {type: integer, required: true, min: 1}
      method:
        type: any
        required: true
        select: kind
        one_of:
          - {type: object, when: [card], fields: {last4: {type: string, required: true, pattern: '^[0-9]{4}$'}}}
          - {type: object, when: [bank], fields: {iban: {type: string, required: true, sensitive: true}}}
    examples:
      - key: pay_a1b2c3d4
        record: &created
          type: payment.created
          event_id: 2eb8aa08-aa98-11ea-b4aa-73b441d16380
          payment_id: pay_a1b2c3d4
          amount_cents: 1299
          method: {kind: card, last4: '4242'}
      - record: {<<: *created, method: {kind: card}}
        breaks: [{field: method.last4, rule: required_missing}]
  captured:
    when: [payment.captured]
    key: {type: string, required: true, same_as: payment_id}
    tombstones: block
    fields:
      event_id: {type: uuid, required: true, unique: shared}
      payment_id: {type: string, required: true, unique: true, pattern: '^pay_[a-z0-9]{8}$'}
      captured_at: {type: timestamp, required: true}
    checks:
      - name: not_ahead
        expr: this.captured_at <= now + duration('5m')
        message: a capture cannot lie in the future
        on_violation: warn
  refunded:
    when: [payment.refunded]
    key: {type: string, required: true, same_as: payment_id}
    headers:
      approved_by: {type: string, required: true}
    tombstones: block
    fields:
      event_id: {type: uuid, required: true, unique: shared}
      payment_id: {type: string, required: true, pattern: '^pay_[a-z0-9]{8}$'}
      amount_cents: {type: integer, required: true, min: 1}
