handoffs:
  - name: alarms do not wait for an approval
    when: {reason: alarm, mode: transfer, receiver: [escalator, "group:ward-4"]}
    allow: true
