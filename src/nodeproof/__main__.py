from nodeproof.cli import main

main()
