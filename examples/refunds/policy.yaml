handoffs:
  - name: returns hands refunds on
    when: {sender: returns, receiver: refunder, capability: payments.refund}
    allow: true

actions:
  - name: small refunds
    when: {capability: payments.refund, amount: {up_to: 50.00 USD}}
    allow: true
  - name: large refunds
    when: {capability: payments.refund, amount: {over: 50.00 USD}}
    approve: {group: finance, within: 30m}
