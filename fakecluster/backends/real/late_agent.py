"""Holds the runtime env agent's port, and becomes that agent when a raylet first calls.

The agent imports all of Ray, and most nodes never need it. This runs as a script, with only the
standard library: `late_agent.py PORT_FILE COMMAND...`.
"""

import os
import socket
import sys

if __name__ == "__main__":
    port_file, *command = sys.argv[1:]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with open(f"{port_file}.draft", "w") as draft:
            draft.write(str(port))
        os.replace(draft.name, port_file)
        listener.accept()[0].close()  # the raylet tries again until the agent answers
    os.execvp(command[0], [*command, f"--runtime-env-agent-port={port}"])
