from advcost_audit.cli import main

main()
