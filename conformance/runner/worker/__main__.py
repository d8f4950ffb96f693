"""What the parent starts for each worker."""

from stepspec.conformance.runner.worker.serve import main

if __name__ == "__main__":
    main()
