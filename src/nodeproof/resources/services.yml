- id: services.NAME.state
  passes: It is in that state.
  why: Jobs need its work, or suffer from it.
  apply: Unmasks and starts it, or stops and masks it.
  keys: [NAME.state]

- id: services.NAME.enabled
  passes: It is enabled or disabled; a static unit counts as enabled if another wants it.
  why: The node changes at its next boot.
  apply: Enables or disables it.
  keys: [NAME.enabled]

- id: services.NAME.drop_ins.FILE
  passes: The file has the role's text.
  why: The unit runs with other settings.
  apply: Writes it.
  keys: [NAME.drop_ins]

- id: services.NAME.current
  passes: It started after its watched paths, its drop-ins and any of its unit files in `files` last changed.
  why: It runs on settings that are no longer on disk.
  apply: >-
    `daemon-reload` if needed, and one restart.
  keys: [NAME.watch, NAME.drop_ins]
