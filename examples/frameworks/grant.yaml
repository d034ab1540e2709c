allow:
  - capabilities: [payments.refund]
    resources: ["shop://acme/orders/*"]
    max_amount: 100.00 USD
budget: {money: 1000.00 USD}
expires: 7d
depth: 1
