allow:
  - capabilities: [payments.refund]
    resources: ["shop://acme/orders/*"]
    max_amount: 500.00 USD
budget: {money: 2000.00 USD}
expires: 7d
depth: 1
