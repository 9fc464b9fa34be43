from covenant_stream.cli import main

main()
