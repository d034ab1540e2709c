handoffs:
  - from: support
    to: refunder
    goal: Refund the customer, if that is due
    authority:
      allow: {capabilities: payments.refund, resources: "shop://acme/orders/*", max_amount: 50 USD}
      budget: {money: 50 USD}
      expires: 1h
tools:
  refund:
    capability: payments.refund
    resources: "shop://acme/orders/{order}"
    amount: "{dollars} USD"
