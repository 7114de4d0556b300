"""The program that runs on the cluster: standard library only, Python 3.6 and later.

It is sent over the connection and never installed. `server` answers the controller's requests on
a login node, and `job` supervises one workload inside its allocation. Imports are relative because
the package has another name over there.
"""
