handoffs:
  - from: triage
    to: seats
    goal: Change the passenger's seat, within economy class
    until: handed_back
    authority:
      allow:
        - {capabilities: bookings.read, resources: "airline://bookings/*"}
        - {capabilities: seats.change, resources: "airline://bookings/*", arguments: {row: {min: 10}}}
      budget: {tokens: 20000, money: 0.05 USD}
      expires: 1h
  - from: triage
    to: faq
    goal: Answer the passenger's question from the airline's policies
    authority:
      allow:
        - {capabilities: policies.read, resources: "airline://policies/*"}
        - {capabilities: text.shorten}
      budget: {tokens: 10000, money: 0.05 USD}
      expires: 1h
      depth: 1
  - from: faq
    to: editor
    goal: Shorten a policy to one sentence
    authority:
      allow: []
      budget: {tokens: 2000, money: 0.01 USD}
      expires: 10m
tools:
  find_booking: {capability: bookings.read, resources: "airline://bookings/{confirmation}", read_only: true}
  change_seat: {capability: seats.change, resources: "airline://bookings/{confirmation}"}
  read_policy: {capability: policies.read, resources: "airline://policies/{topic}", read_only: true}
  editor: {capability: text.shorten, read_only: true}
prices:
  scripted: {input: 0.15 USD, output: 0.60 USD}
