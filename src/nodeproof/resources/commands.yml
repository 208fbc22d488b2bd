- id: commands.NAME
  judges: The exit status and output of the site's own command.
  why: The site declared that jobs need it.
  apply: Runs the fix, if there is one.
  keys: [NAME.check, NAME.status, NAME.output, NAME.matches, NAME.fix]
