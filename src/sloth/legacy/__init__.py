"""What opens and resumes the files of earlier releases.

Each module here takes what was stored, as plain dicts, and returns it in today's form. It is called where the
file is read, so that the rest of sloth need not know about earlier formats.
"""
