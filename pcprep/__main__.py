from pcprep.cli import main

main(prog_name="pcprep")
