"""One module per output type, named after the `type` key of its `[outputs.NAME]` table.

Each defines `create_sink(output)`, which takes the validated table and returns a `vedette.alerting.sink.Sink`. A module
is imported only if the settings use its type.
"""
