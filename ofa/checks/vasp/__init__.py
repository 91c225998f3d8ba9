"""VASP inputs. pymatgen is too large for the image, so it is asked only where the site has it."""
