"""Serve moto's SQS on loopback, at the port in the first argument, in a way that bears a long queue.

moto can lose a message that is sent while another is deleted, so requests take turns here. It also counts the whole
queue three times for each message that it handles, so here it counts only when a client asks.
"""

import logging
import sys
import threading
import time

from moto.moto_server.werkzeug_app import create_backend_app
from moto.sqs import models
from werkzeug.serving import make_server

turn = threading.Lock()
moto = create_backend_app("sqs")
ATTRIBUTES = models.Queue.BASE_ATTRIBUTES
UNCOUNTED = [name for name in ATTRIBUTES if not name.startswith("Approximate")]


def wait_for_messages(queue, timeout):
    turn.release()
    time.sleep(0.02)
    turn.acquire()
    models.Queue.BASE_ATTRIBUTES = UNCOUNTED


def app(environ, start_response):
    with turn:
        is_counting = environ.get("HTTP_X_AMZ_TARGET") == "AmazonSQS.GetQueueAttributes"
        models.Queue.BASE_ATTRIBUTES = ATTRIBUTES if is_counting else UNCOUNTED
        return list(moto(environ, start_response))


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    models.Queue.wait_for_messages = wait_for_messages
    models.unix_time_millis = lambda: time.time() * 1000
    make_server("127.0.0.1", int(sys.argv[1]), app, threaded=True).serve_forever()
