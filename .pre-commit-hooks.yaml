- id: fakecluster-check
  name: fakecluster check
  description: Check that every pool of a Ray cluster file scales up and back down.
  entry: fakecluster check --skip-others
  language: python
  # Set `files` to match your own names. Those that hold no cluster are passed over.
  files: (^|/)(cluster|ray[-_.]?(cluster|job|service)[^/]*)\.ya?ml$
  require_serial: true
