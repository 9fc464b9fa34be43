config:
  brokers: kafka:9092
  create_topics: true
  routes:
    - contract: orders.yaml
      from: orders.raw
      to: orders.validated
      dlq_topic: orders.dlq
      group: covenant-gate.orders.orders.raw
