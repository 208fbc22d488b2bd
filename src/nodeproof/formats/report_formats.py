"""The names of the forms that a report can take, for the settings and options that choose one."""

FORMATS = ("text", "json", "html", "junit", "prometheus", "csv", "markdown", "nagios")
