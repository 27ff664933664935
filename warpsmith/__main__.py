from warpsmith.cli import app

app(prog_name="warpsmith")
