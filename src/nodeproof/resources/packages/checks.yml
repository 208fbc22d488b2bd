- id: packages.NAME
  passes: It is fully installed, in range and held as declared; or absent as declared.
  why: An upgrade can part a library from its driver or its peers.
  apply: Installs the newest version in range, up or down; finishes an interrupted installation; sets the hold.
  keys: [NAME, NAME.state, NAME.version, NAME.hold]
