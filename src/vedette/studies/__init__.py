"""Reproductions of papers. Input: a study name and a data directory. Output: `results.json` and `report.html`.

Each module in `papers` defines a `plan.Study`: its preprocessing (from `prepare`), trials, claims and exhibits.
`reproduce` reads the `data`, has the `runner` execute each uncached `trial`, and writes the `results` and the `report`.
"""

STUDIES = ("edge-fedavg", "smart-ids", "feddbn", "swarm-forest", "sid-ris")
