- id: files.PATH
  judges: Presence, text, mode and owner, as far as the role names them.
  why: An edit by hand makes one node behave unlike the rest.
  apply: Writes or removes the file, or sets its mode and owner.
  keys: [PATH, PATH.state, PATH.content, PATH.template, PATH.mode, PATH.owner, PATH.group]
