from vedette.cli.main import program

program()
