from fifokv.cli import main

main()
