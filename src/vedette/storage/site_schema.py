"""The tables of `site.db`. `touched`, `at` and the ends of mutes are wall-clock times; others are capture times."""

APPLICATION_ID = int.from_bytes(b"VDTE")

# Entry N upgrades format N to format N + 1. Never edit a released entry: append a new one.
MIGRATIONS = (
    """
    CREATE TABLE state (name TEXT PRIMARY KEY, value NOT NULL);

    -- Narrow, so that filtering and sorting every incident stays quick. The rest is in `details`.
    CREATE TABLE incidents (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        state TEXT NOT NULL DEFAULT 'open',
        label TEXT,
        severity INTEGER NOT NULL,
        kind TEXT NOT NULL,
        time REAL NOT NULL,
        touched REAL NOT NULL
    );
    CREATE INDEX incidents_by_state ON incidents (state, severity, time DESC);
    CREATE INDEX incidents_by_kind ON incidents (kind, state);
    CREATE INDEX incidents_by_age ON incidents (touched);

    CREATE TABLE details (
        incident INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE,
        key TEXT NOT NULL UNIQUE,
        flows INTEGER NOT NULL,
        alerts TEXT NOT NULL,
        body TEXT NOT NULL
    );
    CREATE TABLE parties (
        address TEXT NOT NULL,
        incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
        PRIMARY KEY (address, incident)
    ) WITHOUT ROWID;
    CREATE INDEX parties_by_incident ON parties (incident);

    CREATE TABLE evidence (
        id INTEGER PRIMARY KEY,
        incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
        feature_version INTEGER NOT NULL,
        count INTEGER NOT NULL,
        records BLOB NOT NULL
    );
    CREATE INDEX evidence_by_incident ON evidence (incident, count);

    CREATE TABLE actions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
        state TEXT NOT NULL,
        label TEXT,
        at REAL NOT NULL
    );
    CREATE INDEX actions_by_incident ON actions (incident);

    CREATE TABLE mutes (
        action INTEGER PRIMARY KEY REFERENCES actions ON DELETE CASCADE,
        until REAL,
        rule TEXT NOT NULL
    );

    CREATE TABLE devices (
        address TEXT PRIMARY KEY,
        mac TEXT,
        position BLOB NOT NULL,
        known INTEGER NOT NULL,
        packets INTEGER NOT NULL,
        first_seen REAL,
        last_seen REAL,
        touched REAL NOT NULL
    );
    CREATE INDEX devices_by_mac ON devices (mac);

    CREATE TABLE conversations (
        client TEXT NOT NULL,
        server TEXT NOT NULL,
        service TEXT NOT NULL,
        operations TEXT NOT NULL,
        known INTEGER NOT NULL,
        packets INTEGER NOT NULL,
        first_seen REAL,
        last_seen REAL,
        touched REAL NOT NULL,
        PRIMARY KEY (client, server, service)
    );
    CREATE INDEX conversations_by_server ON conversations (server, client);

    CREATE TABLE names (device TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID;

    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        output TEXT NOT NULL,
        severity INTEGER NOT NULL,
        at REAL NOT NULL,
        alert TEXT NOT NULL
    );
    CREATE INDEX outbox_by_output ON outbox (output);

    CREATE TABLE outputs (
        name TEXT PRIMARY KEY,
        delivered INTEGER NOT NULL DEFAULT 0,
        dropped INTEGER NOT NULL DEFAULT 0,
        error TEXT,
        touched REAL NOT NULL
    );
    """,
    """
    -- Why the destination rejected the alert. NULL while the alert waits for delivery.
    ALTER TABLE outbox ADD COLUMN rejection TEXT;

    -- `actions` is append-only. An undo is a row whose `undoes` is the id of the action that it cancels.
    ALTER TABLE actions ADD COLUMN undoes INTEGER;
    ALTER TABLE actions ADD COLUMN ends_mute INTEGER NOT NULL DEFAULT 0;
    -- A bulk action that left this incident unchanged. A bulk undo cancels this row, not an earlier action.
    ALTER TABLE actions ADD COLUMN skipped INTEGER NOT NULL DEFAULT 0;
    CREATE UNIQUE INDEX actions_by_undoes ON actions (undoes);
    CREATE VIEW effective_actions AS SELECT * FROM actions
        WHERE undoes IS NULL AND NOT skipped
        AND NOT EXISTS (SELECT 1 FROM actions AS undo WHERE undo.undoes = actions.id);
    -- Mutes that are neither undone nor ended by a later action. They may have expired.
    CREATE VIEW current_mutes AS SELECT action, incident, until, rule
        FROM mutes CROSS JOIN effective_actions AS muting ON muting.id = action
        WHERE NOT EXISTS (SELECT 1 FROM effective_actions AS later
            WHERE later.incident = muting.incident AND later.id > muting.id AND later.ends_mute);
    ALTER TABLE incidents ADD COLUMN attack_name TEXT;
    CREATE INDEX incidents_by_attack_name ON incidents (attack_name) WHERE attack_name IS NOT NULL;
    ALTER TABLE incidents ADD COLUMN muted_until REAL;
    UPDATE incidents SET muted_until = current_mutes.until FROM current_mutes WHERE current_mutes.incident = id;

    -- `counts` is a JSON list of [start, end, packets], whose sum is `packets`. The keys are those of the rules.
    ALTER TABLE devices ADD COLUMN counts TEXT;
    ALTER TABLE devices ADD COLUMN device_key INTEGER;
    ALTER TABLE devices ADD COLUMN mac_key INTEGER;
    ALTER TABLE conversations ADD COLUMN counts TEXT;
    ALTER TABLE conversations ADD COLUMN client_key INTEGER;
    ALTER TABLE conversations ADD COLUMN server_key INTEGER;
    ALTER TABLE conversations ADD COLUMN service_key INTEGER;

    -- What learned incidents allowlist in the inventory. A device, by key or address, has `target` and `service` 0.
    CREATE VIEW derived_allowlist AS
        SELECT incident, value ->> 'source_key' AS source, value ->> 'target_key' AS target,
            iif(value ->> 'kind' = 1, 0, value ->> 'service') AS service
        FROM incidents CROSS JOIN details ON incident = incidents.id CROSS JOIN json_each(body, '$.lessons')
        WHERE state = 'learned' AND value ->> 'kind' IS NOT NULL
        UNION ALL SELECT incident, coalesce(value ->> '$.source[1]', value ->> '$.source[0]'), 0, 0
        FROM incidents CROSS JOIN details ON incident = incidents.id CROSS JOIN json_each(body, '$.findings')
        WHERE state = 'learned' AND value ->> 'kind' = 'new-device';
    CREATE TABLE allowlist (
        incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
        source NOT NULL,
        target INTEGER NOT NULL,
        service INTEGER NOT NULL,
        PRIMARY KEY (source, target, service, incident)
    ) WITHOUT ROWID;
    CREATE INDEX allowlist_by_incident ON allowlist (incident);
    INSERT OR IGNORE INTO allowlist SELECT * FROM derived_allowlist;

    -- See `record_codec`. `layout` is NULL in the rows of format 1.
    CREATE TABLE record_layouts (id INTEGER PRIMARY KEY, description TEXT NOT NULL);
    ALTER TABLE evidence ADD COLUMN layout INTEGER;

    -- The counts of inventory rows that a change of baseline removed. `row_key` is a JSON list of the primary key.
    CREATE TABLE archived_counts (
        row_key TEXT PRIMARY KEY,
        counts TEXT,
        packets INTEGER NOT NULL,
        first_seen REAL,
        last_seen REAL,
        touched REAL NOT NULL
    );
    """,
)
