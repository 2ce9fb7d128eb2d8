from cathedge.cli import main

main()
