- id: fakecluster-check
  name: fakecluster check
  description: Check that every pool of a Ray cluster file scales up and back down.
  entry: fakecluster check
  language: python
  # Any other YAML would be refused as bad input. Set `files` to match your own names.
  files: (^|/)(cluster|ray[-_.]?(cluster|job|service)[^/]*)\.ya?ml$
  require_serial: true
