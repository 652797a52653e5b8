"""The queries behind the console's pages. A directory goes in; everything that one page shows comes out.

Unlike the public functions, these paginate, and resolve names and titles on one database connection. They are internal:
`vedette` does not export them.
"""
