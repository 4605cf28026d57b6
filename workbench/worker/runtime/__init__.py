"""What every job needs: the device, its scratch folder, isolation and the kinds of fault."""
