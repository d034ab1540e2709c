allow:
  - capabilities: [documents.read, suppliers.read]
  - capabilities: [orders.place]
    resources: ["erp://suppliers/*"]
    max_amount: 5000.00 EUR
budget: {money: 20000.00 EUR}
expires: 7d
depth: 1
