"""What the sandbox tests run inside: it executes the code that it is sent."""


def preload():
    pass


def main(channel):
    while True:
        names = {"channel": channel}
        try:
            exec(channel.receive()["code"], names)
            reply = {"result": names.get("result")}
        except OSError as error:
            reply = {"refused": type(error).__name__}
        channel.send(reply)
