- id: live.job
  judges: >-
    That [a batch job](../live-job.md) of an ordinary user starts on the node, gets its GPUs and limits, can write, and
    ends cleanly.
  why: It is the last word on whether the node works.
  keys: [live_job, limits]
