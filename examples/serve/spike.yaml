serve:
  - deployment: Ranker
    latency: 2s
    startup: 10s
    until: 6m
    traffic: [{at: 0s, rps: 0.5}, {at: 1m, rps: 3.5}, {at: 4m, rps: 0.5}]
