"""A site. In: its traffic or tables, and the hub's requests and models. Out: replies, reports and installed models.

`membership` joins a fleet. A running site is up to three `processes`: `service` watches traffic and stores flow
records; its child, `client`, holds the connection to the hub; and the client's child, `worker`, loads the training data
and exists only while the `task_queue` has work for it.
"""
