consumer: 1
id: receipt_mailer
owner: messaging@example.com
tier: 3
consumes:
  - contract: orders
    fields: [order_id, customer_email]
    verified: 1.2.0
  - contract: shipments
    fields: [state, customer.email, 'lines[].sku']
