"""`amdkern profile`. Its interface is the command line; these modules may change between releases."""
