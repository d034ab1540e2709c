allow:
  - capabilities: [vitals.read, chart.read, chart.write]
    resources: ["ward://4/beds/*"]
    data: [health]
expires: 7d
depth: 2
