"""A site's persistent state. Incidents, baselines, models and flow records go in, and the same plain data comes out.

- `database` opens and migrates every SQLite file. `site_schema` declares the tables of `site.db`.
- `incidents`, `evidence`, `actions`, `mutes`, `devices`, `baseline`, `health`, `outbox`, `state` and `expiry` each read
  and write one part of `site.db`.
- `incident_schema` and `record_codec` define the stored forms of incidents and of flow records.
- `record_store` is `records.db`. `labels` and `training_labels` turn confirmed incidents into training rows.
- `model_store` holds numbered model files. `versions` pairs them with baselines, and activates or restores a pair.
- `faults` and `backlog` keep a watch running while the disk is full or failing.
"""

SETTINGS_FILE = "vedette.toml"
