from dtjax.cli import main

raise SystemExit(main())
