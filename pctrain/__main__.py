from pctrain.cli import main

main(prog_name="pctrain")
