"""Uses a user's server through the hub: notebook.py USER start | kernel COMMAND | terminal COMMAND"""
import json
import sys
import time

import requests
import websocket

user, action, command = (sys.argv[1:] + [""])[:3]
host, headers = "127.0.0.1:8000", {"Authorization": "token token-of-the-lab"}


def call(method, path):
    response = requests.request(method, f"http://{host}{path}", headers=headers)
    response.raise_for_status()
    return response.json() if response.text else None


def connect(path):
    return websocket.create_connection(f"ws://{host}/user/{user}{path}", header=headers, timeout=60)


if action == "start":
    call("POST", f"/hub/api/users/{user}/server")
    while not (server := call("GET", f"/hub/api/users/{user}")["servers"][""])["ready"]:
        time.sleep(0.2)
elif action == "terminal":
    terminal = connect("/terminals/websocket/" + call("POST", f"/user/{user}/api/terminals")["name"])
    terminal.send(json.dumps(["stdin", command + "; exit\n"]))
    while (message := json.loads(terminal.recv()))[0] != "disconnect":
        if message[0] == "stdout":
            print(message[1], end="")
else:
    path = "/api/kernels/" + call("POST", f"/user/{user}/api/kernels")["id"]
    kernel = connect(path + "/channels")
    kernel.send(json.dumps({
        "channel": "shell", "parent_header": {}, "metadata": {},
        "header": {"msg_id": "1", "msg_type": "execute_request", "session": "1", "username": user, "version": "5.3"},
        "content": {"code": f"import subprocess; print(subprocess.getoutput({command!r}))", "silent": False},
    }))
    while (message := json.loads(kernel.recv()))["msg_type"] != "stream":
        pass
    print(message["content"]["text"])
    call("DELETE", f"/user/{user}{path}")
