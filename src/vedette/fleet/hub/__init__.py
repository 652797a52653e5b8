"""The hub. In: training requests, and the sites' reports and replies. Out: numbered, signed models.

`service` is the main process. Its `registry` tracks the connected sites, and its `trainer` executes runs over
`federation_transport` and passes each model to `publishing`.

Commands run in other processes, and communicate with the service through `hub_database`: `admin` invites and revokes
sites, `run_monitor` requests a run, and `status` reads the state.

`authority` holds the hub's private keys.
"""
