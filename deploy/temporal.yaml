# Temporal's dynamic configuration. Without the first two, each step waits about 100 ms.
history.transferProcessorMaxPollRPS: [{ value: 2000 }]
system.enableActivityEagerExecution: [{ value: true }]
frontend.enableServerVersionCheck: [{ value: false }] # or it phones home daily
