handoffs:
  - name: reading needs nobody
    when: {capability: [documents.read, suppliers.read]}
    allow: true
  - name: finance approves purchases
    when: {capability: orders.place}
    approve: {group: finance}
