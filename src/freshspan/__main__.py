from freshspan.cli import main

main(prog_name="freshspan")
